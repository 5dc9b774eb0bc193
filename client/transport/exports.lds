{
  global: probe_*;
  local: *;
};
