module contestant

go 1.26.8

require golang.org/x/time v0.16.0
