from plugbench.cli import main

main(prog_name="plugbench")
