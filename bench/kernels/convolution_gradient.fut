-- The gradient of a small convolutional network, by hand: filters of 5 by 5, pooling, and a dense layer, over a batch of images.
-- ==
-- compiled input { 256i64 28i64 8i64 }

def noise (seed: i64) (i: i64) : f32 = f32.i64 (((i + seed) * 2654435761 >> 9) % 17 - 8) / 32

def dot [n] (xs: [n]f32) (ys: [n]f32) = f32.sum (map2 (*) xs ys)

def product [n] [k] [m] (a: [n][k]f32) (b: [k][m]f32) = map (\row -> map (dot row) (transpose b)) a

entry main (batch: i64) (side: i64) (channels: i64) : (f32, f32) =
  let p = (side - 4) / 2
  let s = 2 * p
  let images = opaque (tabulate_3d batch side side (\b y x -> noise b (y * side + x)))
  let filters = opaque (tabulate_2d channels 25 (\c i -> noise (7 * c) i))
  let weights = opaque (tabulate_2d 10 (channels * p * p) (\k i -> noise (31 * k) i / 8))
  let windows = map (\image -> tabulate_2d 25 (s * s) (\i at -> image[at / s + i / 5, at % s + i % 5])) images
  let maps = map (\own -> map (map (f32.max 0)) (product filters own)) windows
  let pool (m: []f32) y x = f32.sum (tabulate 4 (\i -> m[(2 * y + i / 2) * s + 2 * x + i % 2])) / 4
  let pooled = map (\own -> flatten_3d (map (\m -> tabulate_2d p p (pool m)) own)) maps
  let softmax scores = let all = map f32.exp scores in map (/ f32.sum all) all
  let errors = map (\own -> map2 (\k x -> x - f32.bool (k == 0)) (iota 10) (softmax own)) (product pooled (transpose weights))
  let by_weights = product (transpose errors) pooled
  let spread (back: []f32) c m = tabulate (s * s) (\at -> if m[at] > 0f32 then back[(c * p + at / s / 2) * p + at % s / 2] / 4 else 0)
  let by_maps = map2 (\back own -> map2 (spread back) (iota channels) own) (product errors weights) maps
  let each = map2 (\back own -> flatten (product back (transpose own))) by_maps windows
  let by_filters = map f32.sum (transpose each)
  in (f32.sum (map f32.abs by_filters), f32.sum (map f32.abs (flatten by_weights)))
