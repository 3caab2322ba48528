# cmake -DIN=FILE -DOUT=FILE -P embed.cmake: writes a file's bytes as the items of a C array.
file(READ ${IN} bytes HEX)
string(REGEX REPLACE "(..)" "0x\\1,\n" bytes "${bytes}")
file(WRITE ${OUT} "${bytes}")
