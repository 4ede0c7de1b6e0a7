"""Extensions to numba: a kernel cache, SIMD vectors and allocation-free data structures."""
