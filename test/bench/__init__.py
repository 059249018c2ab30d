"""The benchmark. Every ratio compares runs on the same hosts, made minutes apart."""
