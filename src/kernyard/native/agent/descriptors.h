/* Sends descriptors over a Unix socket, along with a packet. */
#ifndef KY_DESCRIPTORS_H
#define KY_DESCRIPTORS_H

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

typedef union {
    struct cmsghdr header;
    char room[CMSG_SPACE(2 * sizeof(int))];
} ky_ancillary;

static inline int ky_send_descriptors(int socket, const void *data, size_t size, const int *descriptors,
                                      unsigned count) {
    ky_ancillary control = {0};
    struct msghdr packet = {.msg_iov = &(struct iovec){(void *)data, size}, .msg_iovlen = 1};
    if (count) {
        control.header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(count * sizeof(int)),
            .cmsg_level = SOL_SOCKET,
            .cmsg_type = SCM_RIGHTS,
        };
        memcpy(CMSG_DATA(&control.header), descriptors, count * sizeof(int));
        packet.msg_control = &control;
        packet.msg_controllen = CMSG_SPACE(count * sizeof(int));
    }
    /* Never waits: a peer that does not read must not hold up the supervisor. */
    return sendmsg(socket, &packet, MSG_NOSIGNAL | MSG_DONTWAIT) == (ssize_t)size;
}

/* Returns the packet's size; `*descriptor` is -1 if none came with it. */
static inline ssize_t ky_receive_descriptor(int socket, void *data, size_t size, int *descriptor) {
    ky_ancillary control = {0};
    struct msghdr packet = {
        .msg_iov = &(struct iovec){data, size},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = sizeof control,
    };
    ssize_t received;
    do received = recvmsg(socket, &packet, 0);
    while (received < 0 && errno == EINTR);
    *descriptor = -1;
    if (received >= 0 && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(descriptor, CMSG_DATA(&control.header), sizeof *descriptor);
    return received;
}

#endif
