kerf_test(quant SOURCES *.cpp LINK kerf_quant)
