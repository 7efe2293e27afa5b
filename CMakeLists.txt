# Builds the kernels if it can. Otherwise the package installs as pure torch.
cmake_minimum_required(VERSION 3.26)
project(d3gu_ext LANGUAGES NONE)

install(FILES CITATION.cff DESTINATION d3gu_ext)

option(D3GU_KERNELS "Build the CUDA kernels" ON)
option(D3GU_STRICT "Fail if the kernels cannot be built, or on a warning or a register spill" OFF)

# Code for each of these cards, and PTX for later ones. CUDAARCHS overrides it.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 86-real 89 90a-real)
endif()

macro(skip_kernels reason)
  if(D3GU_STRICT)
    message(FATAL_ERROR "Cannot build the CUDA kernels: ${reason}.")
  endif()
  message(WARNING "Installing as pure torch, without the CUDA kernels: ${reason}.")
  return()
endmacro()

if(NOT D3GU_KERNELS)
  skip_kernels("D3GU_KERNELS is off")
endif()

if(NOT LINUX)
  skip_kernels("they are built on Linux only")
endif()

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  skip_kernels("there is no C++ compiler")
endif()
enable_language(CXX)

find_package(Python COMPONENTS Interpreter Development.Module)
if(NOT Python_Development.Module_FOUND)
  skip_kernels("Python's headers are missing")
endif()

# nvcc is CUDACXX if that is set, else the one from NVIDIA's wheels, else the one on the PATH.
if(NOT DEFINED ENV{CUDACXX})
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "import sys; print(*sys.path, sep=';', end='')"
                  OUTPUT_VARIABLE python_path)
  find_program(wheel_nvcc nvcc PATHS ${python_path} PATH_SUFFIXES nvidia/cu13/bin NO_DEFAULT_PATH)
  if(wheel_nvcc)
    set(ENV{CUDACXX} "${wheel_nvcc}")
    # This nvcc looks for its libraries in lib64, but the wheels put them in lib.
    get_filename_component(wheel_libraries "${wheel_nvcc}/../../lib" ABSOLUTE)
    set(ENV{CUDAFLAGS} "$ENV{CUDAFLAGS} -L\"${wheel_libraries}\"")
  endif()
endif()
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  skip_kernels("there is no nvcc that works with this C++ compiler")
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.6)
  skip_kernels("nvcc ${CMAKE_CUDA_COMPILER_VERSION} is older than 12.6")
endif()

find_package(pybind11 CONFIG REQUIRED)
file(GLOB kernels CONFIGURE_DEPENDS csrc/*.cu)
pybind11_add_module(_d3gu_kernels NO_EXTRAS csrc/bindings.cpp ${kernels})
set_target_properties(_d3gu_kernels PROPERTIES CXX_STANDARD 20 CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Static)
target_include_directories(_d3gu_kernels PRIVATE csrc)
list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
set_source_files_properties(csrc/bindings.cpp PROPERTIES COMPILE_DEFINITIONS "D3GU_ARCHITECTURES=\"${architectures}\"")
if(D3GU_STRICT)
  target_compile_options(_d3gu_kernels PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings;-Xptxas=--warn-on-spills,--warn-on-local-memory-usage>")
endif()

# Beside the package and not in it, so that a checkout's own d3gu_ext folder cannot hide the compiled module.
install(TARGETS _d3gu_kernels LIBRARY DESTINATION .)
