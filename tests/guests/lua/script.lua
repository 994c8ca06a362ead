local function fibonacci(n)
  return n < 2 and n or fibonacci(n - 1) + fibonacci(n - 2)
end

local function tree(depth)
  return depth == 0 and {} or { tree(depth - 1), tree(depth - 1) }
end

local function size(node)
  return node[1] and 1 + size(node[1]) + size(node[2]) or 1
end

local words, nodes = {}, 0
for i = 1, 100000 do
  words[i] = string.format("%08x", i * 2654435761 % 4294967296)
end
table.sort(words)
for _ = 1, 4 do
  nodes = nodes + size(tree(17))
end
print(fibonacci(30), nodes, words[1000], select(2, table.concat(words):gsub("ab", "ba")))
