-- Many searches in a tree that is stored as an array, with the children of node i at 2i + 1 and 2i + 2.
-- ==
-- compiled input { 22i64 20000000i64 }

def mix (i: i64) : u32 =
  let x = u32.i64 i * 2246822519 + 374761393
  let x = (x ^ (x >> 15)) * 3266489917
  in x ^ (x >> 13)

-- The place of the least key that is at least x.
def search [n] (tree: [n]i32) (x: i32) : i64 =
  let node = loop node = 0 while node < n do if x <= tree[node] then 2 * node + 1 else 2 * node + 2
  in ((node + 1) >> i64.i32 (i64.ctz (!(node + 1)) + 1)) - 1

entry main (levels: i64) (searches: i64) : i64 =
  let key node =
    let level = i64.i32 (63 - i64.clz (node + 1))
    in i32.i64 (3 * ((2 * (node + 1 - (1 << level)) + 1) << (levels - 1 - level)))
  let tree = opaque (tabulate ((1 << levels) - 1) key)
  let wanted = opaque (tabulate searches (\i -> i32.i64 (i64.u32 (mix i) % (3 << levels))))
  in i64.sum (opaque (map (search tree) wanted))
