// Prints the socket that a C++ client would choose if the directory in argv[1] were "/".
#include <cstdio>

#include "base/socket_path.h"

int main(int /*argc*/, char** argv) {
  weft::SocketDirectories places = weft::SocketDirectories::OfThisMachine();
  for (std::filesystem::path* place : {&places.system, &places.runtime, &places.temporary}) {
    if (!place->empty()) *place = argv[1] + place->string();
  }
  std::fputs(weft::FindSocket(places).value_or("").c_str(), stdout);
}
