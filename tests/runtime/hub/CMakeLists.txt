kerf_library(test_hub SOURCES mock_hub.cpp LINK kerf_hub)

kerf_test(hub SOURCES *_test.cpp LINK kerf_test_hub)
