from plugbench.asv_glue import benchmark


class StridedQkv(benchmark.Family):
    params = benchmark.params_of("strided_qkv")
    version = "1"
