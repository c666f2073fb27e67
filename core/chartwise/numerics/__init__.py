"""Array types, compilation, SIMD and threads."""
