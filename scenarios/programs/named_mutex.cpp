// Opens a shared object while it holds a Boost.Interprocess named mutex.
#include <boost/interprocess/shared_memory_object.hpp>
#include <boost/interprocess/sync/named_mutex.hpp>
#include <cstdio>

int main() {
    using namespace boost::interprocess;
    named_mutex mutex(open_or_create, "ledger.lock");
    std::fputs("locking\n", stderr);
    mutex.lock();
    std::fputs("locked\n", stderr);
    shared_memory_object ledger(open_or_create, "ledger.data", read_write);
    mutex.unlock();
}
