-- An element-wise function.
-- inputs: [100000000]i32

entry main (xs: []i32) : []i32 = map (\x -> 3 * x + 1) xs
