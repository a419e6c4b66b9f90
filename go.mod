module penstock

go 1.19
