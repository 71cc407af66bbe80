"""The distribution of healthy results, from routine ones that include the ill."""
