module gateway

go 1.19

require penstock v0.0.0

replace penstock => ../../../bindings/go
