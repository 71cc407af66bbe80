"""Which cell is wrong: a model of each cell, given its row and its entity's other rows."""
