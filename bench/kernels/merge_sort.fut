-- A merge sort of a million keys. In each round, every place finds its key by a search along two runs.
-- ==
-- compiled input { 1000000i64 }

def mix (i: i64) : u32 =
  let x = u32.i64 i * 2246822519 + 374761393
  let x = (x ^ (x >> 15)) * 3266489917
  in x ^ (x >> 13)

def merged [n] (keys: [n]u32) (run: i64) (place: i64) : u32 =
  let start = place / (2 * run) * (2 * run)
  let (middle, end) = (i64.min n (start + run), i64.min n (start + 2 * run))
  let rank = place - start
  let (left, _) =
    loop (low, high) = (i64.max 0 (rank - (end - middle)), i64.min rank (middle - start)) while low < high do
      let guess = (low + high) / 2
      in if keys[start + guess] <= keys[middle + rank - guess - 1] then (guess + 1, high) else (low, guess)
  let (i, j) = (start + left, middle + rank - left)
  in if j >= end || (i < middle && keys[i] <= keys[j]) then keys[i] else keys[j]

entry main (n: i64) : u32 =
  let (sorted, _) = loop (keys, run) = (tabulate n mix, 1) while run < n do (tabulate n (merged keys run), 2 * run)
  in u32.sum (map2 (\i key -> key * (2 * u32.i64 i + 1)) (iota n) sorted)
