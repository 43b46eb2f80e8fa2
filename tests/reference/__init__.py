"""Cases, independent references and error metrics for the tests, site and benchmarks."""
