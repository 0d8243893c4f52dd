"""How results show themselves: HTML, grids and plots."""
