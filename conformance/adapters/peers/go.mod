module peers

go 1.25

require github.com/eapache/go-resiliency v1.2.0
