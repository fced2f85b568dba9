kerf_test(hub SOURCES *.cpp LINK kerf_hub)
