module average

go 1.21
