-- For prometheus-redis-exporter's -script: gives it each field of INFO rl.
local fields = {}
for name, value in string.gmatch(redis.call('INFO', 'rl'), '(rl_[%w_]+):(%d+)') do
  table.insert(fields, name)
  table.insert(fields, value)
end
return fields
