target_sources(tidegate_objects PRIVATE store.c)
