target_sources(ttfuse PRIVATE cut_survey.cpp decompose.cpp distance.cpp factorisations.cpp fit.cpp mode_search.cpp
                              model.cpp product.cpp quantize.cpp roles.cpp spectrum.cpp train.cpp tt_svd.cpp)
target_link_libraries(ttfuse PRIVATE Eigen3::Eigen)
# Eigen's threads would make the bits depend on their number.
target_compile_definitions(ttfuse PRIVATE EIGEN_DONT_PARALLELIZE)
