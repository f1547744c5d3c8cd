// Sends itself one message through a queue of Boost.Interprocess, whose mutex is not robust.
#include <boost/interprocess/ipc/message_queue.hpp>

int main() {
    using boost::interprocess::message_queue;
    message_queue queue(boost::interprocess::open_or_create, "e2e.queue", 1, 1);
    char letter = 'a';
    message_queue::size_type length;
    unsigned priority;
    queue.try_send(&letter, 1, 0);
    queue.try_receive(&letter, 1, length, priority);
}
