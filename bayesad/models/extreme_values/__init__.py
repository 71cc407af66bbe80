"""Models of block maxima and of peaks over a threshold."""
