# tidegate_objects holds everything that needs only libc and pthreads. Each library is made of it:
#   tidegate         shared, with the Redis transport if that is on
#   tidegate_static  the same, static
#   tidegate_lean    static, never with the transport: for programs that must start fast, and Python

add_library(tidegate_internal INTERFACE)
target_include_directories(tidegate_internal INTERFACE . ../include)
target_compile_definitions(tidegate_internal INTERFACE _GNU_SOURCE _DARWIN_C_SOURCE
                           $<$<BOOL:${TIDEGATE_PORTABLE}>:TIDEGATE_PORTABLE>)

add_library(tidegate_objects OBJECT
  admission/admission.c admission/deciding.c admission/response.c admission/steps.c
  base/address.c base/buffer.c base/error.c base/exact.c
  core/calendar.c core/decision.c core/limit.c core/rolling.c core/zone.c
  http/answer.c http/client.c http/metrics.c http/request.c
  limiter/admin.c limiter/app.c limiter/calls.c limiter/limiter.c limiter/open_store.c
  limiter/override.c limiter/wait_queue.c limiter/waiter.c limiter/waiter_answers.c
  limiter/waiter_steps.c limiter/waiter_thread.c
  local/blocks.c local/fast_path.c local/local.c local/notes.c local/outage.c local/plans.c
  local/shared.c
  os/discovery.c os/fork.c os/liveness.c os/os.c os/quick_clock.c os/region.c
  rule/format.c rule/parse.c rule/scan.c rule/zones.c
  store/admin_call.c store/identity.c store/note.c store/plan.c store/registry.c store/store.c
  store/url.c
  table/allocation.c table/blob.c table/classes.c table/decide.c table/entry.c table/fast_check.c
  table/fast_path.c table/lock.c table/rebuild.c table/scan.c table/table.c table/version1.c)
if(NOT TIDEGATE_PORTABLE)
  target_sources(tidegate_objects PRIVATE
  local/file_header.c
  os/app_files.c os/proc.c os/store_file.c
  redis/notes/saved_blocks.c)
endif()
target_link_libraries(tidegate_objects PRIVATE tidegate_internal)
# Pairing the words of a state in vector registers only lengthens a decision's critical path.
set_source_files_properties(table/fast_path.c table/fast_check.c local/fast_path.c PROPERTIES
                            COMPILE_OPTIONS -fno-tree-slp-vectorize)

add_library(tidegate SHARED $<TARGET_OBJECTS:tidegate_objects>)
add_library(tidegate_static STATIC $<TARGET_OBJECTS:tidegate_objects>)
add_library(tidegate_lean STATIC $<TARGET_OBJECTS:tidegate_objects>)
set_target_properties(tidegate PROPERTIES SOVERSION 1
                      VERSION 1.${PROJECT_VERSION_MINOR}.${PROJECT_VERSION_PATCH})
set_target_properties(tidegate_static PROPERTIES OUTPUT_NAME tidegate)
foreach(library tidegate tidegate_static tidegate_lean)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PUBLIC Threads::Threads)
endforeach()

add_subdirectory(redis)
