from plugbench.asv_glue import benchmark


class ContextMemory(benchmark.Allocating):
    params = benchmark.params_of("context_memory")
    version = "1"
