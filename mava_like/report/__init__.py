"""One HTML page on one run or several."""
