module clustercerts

go 1.26
