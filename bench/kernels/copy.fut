-- A plain copy, which Futhark leaves to the driver: the card's bandwidth.
-- inputs: [100000000]i32

entry main (xs: []i32) : *[]i32 = copy xs
