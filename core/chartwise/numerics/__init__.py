"""Array types, compilation, SIMD, threads and shared linear algebra."""
