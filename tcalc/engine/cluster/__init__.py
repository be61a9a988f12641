"""Running on Dask. Workers read and write the shared files themselves, and compile for their own CPUs."""
