from plugbench.asv_glue import benchmark


class GpuPair(benchmark.Family):
    params = benchmark.params_of("gpu_pair")
    version = "1"
