// Keeps a table in a Boost.Interprocess segment.
#include <boost/interprocess/managed_shared_memory.hpp>
#include <cstdio>

int main() {
    using namespace boost::interprocess;
    int status = 0;
    try {
        managed_shared_memory segment(open_or_create, "explore-ledger", 1 << 20);
        ++*segment.find_or_construct<int>("runs")[50000](0);
    } catch (const std::exception &error) {
        std::puts(error.what());
        status = 1;
    }
    shared_memory_object::remove("explore-ledger");
    return status;
}
