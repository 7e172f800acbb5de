from plugbench.asv_glue import benchmark


class PagedState(benchmark.Family):
    params = benchmark.params_of("paged_state")
    version = "1"
