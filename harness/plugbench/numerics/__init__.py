"""Which numbers to try, and whether rounding explains a result. It knows arrays, and no ops."""
