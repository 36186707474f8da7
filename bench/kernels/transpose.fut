-- A transposed copy.
-- inputs: [10000][10000]i32

entry main (rows: [][]i32) : *[][]i32 = copy (transpose rows)
