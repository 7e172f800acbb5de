"""Runs cases under Nsight Systems, and reads from its trace what each launch did."""
