pkg_check_modules(grpc REQUIRED IMPORTED_TARGET GLOBAL grpc++ grpc)
pkg_check_modules(protobuf REQUIRED IMPORTED_TARGET GLOBAL protobuf)
find_program(PROTOC protoc REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

set(protos patchfeed/v1/spec.proto patchfeed/v1/feed.proto)
set(out ${CMAKE_CURRENT_BINARY_DIR})
set(v1 ${out}/patchfeed/v1)
add_custom_command(
  OUTPUT ${v1}/spec.pb.cc ${v1}/spec.pb.h ${v1}/feed.pb.cc ${v1}/feed.pb.h ${v1}/feed.grpc.pb.cc ${v1}/feed.grpc.pb.h
  COMMAND ${PROTOC} --experimental_allow_proto3_optional -I. --cpp_out=${out} --grpc_out=${out}
          --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${protos}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS ${protos})

add_library(patchfeed_proto STATIC ${v1}/spec.pb.cc ${v1}/feed.pb.cc ${v1}/feed.grpc.pb.cc)
target_include_directories(patchfeed_proto SYSTEM PUBLIC ${out})
target_compile_options(patchfeed_proto PRIVATE -w)
target_link_libraries(patchfeed_proto PUBLIC PkgConfig::grpc PkgConfig::protobuf)
install(DIRECTORY patchfeed DESTINATION ${CMAKE_INSTALL_DATADIR}/patchfeed/proto)
if(PATCHFEED_SANITIZE MATCHES thread)
  # Protobuf's maps gain a member where they see the sanitizer, which the system's library lacks. libstdc++ must see it.
  target_compile_options(patchfeed_proto PUBLIC -U__SANITIZE_THREAD__ -D_GLIBCXX_TSAN=1)
endif()
