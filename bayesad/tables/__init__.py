"""From a DataFrame to the arrays that models take: roles, scaling, context and rules."""
