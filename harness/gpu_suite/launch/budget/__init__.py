"""What each kernel needs to launch, read from sources and binaries without a GPU."""
