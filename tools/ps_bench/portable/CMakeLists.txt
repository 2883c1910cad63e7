# ../commits.py compiles these sources against other commits' libraries too, so they may use only the released API.
foreach(name exact_sums sync_step)
  add_executable(ps_${name} ${name}.cc)
  target_link_libraries(ps_${name} PRIVATE emberps::worker)
endforeach()
