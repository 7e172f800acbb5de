from plugbench.asv_glue import benchmark


class BetweenLayers(benchmark.Family):
    params = benchmark.params_of("between_layers")
    version = "1"
