module github.com/surety-tx/surety

go 1.26.0
