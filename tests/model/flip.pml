/*
 * One bucket moving between two shards and back, as ledger/sql and move/ do it. Change this when they change.
 * Each d_step is one statement or transaction on a server, and any process may stall or die between any two.
 *
 * What is abstracted
 * - A standby keeps up until it falls `behind`. Its primary goes on committing, and is then failed over, which
 *   takes back those commits and ends every session. A standby that catches up again, or that Patroni strikes
 *   off so that the primary goes on alone, loses nothing, and is the same here as one that never fell behind.
 *   So confirmed() and is_alone() may say yes whenever the shard is not behind, and may always say no.
 * - One write is watched. It is made at any moment, on any shard that lets it in, and is acknowledged at once
 *   unless the shard is behind. No step looks at the data, so it stands for every write. A read is stale if a
 *   shard that would admit it lacks that write.
 * - Orders are left out: a move away from the owner is always wanted, so the way back is just the next flip.
 *   Cancelling, pausing, a blocked step and a restarted server can only stop an attempt, as any attempt may.
 * - The lease, ending earlier attempts' sessions, and the checksum are left out, so nothing here rests on them.
 * - A closer starts on any link at any time. It also stands for a mover that closes a link to copy again.
 * - The code writes each side's changes early, uncommitted and under row locks. Here they happen at their commits,
 *   which lets more come between.
 * - Sequences, DDL and the contents of tables are not modelled.
 *
 * What is assumed
 * - A deposed primary answers no more, and a standby becomes promotable only once it has caught up.
 * - A client whose wait for the standby is cancelled does not take that for an acknowledgement.
 *
 * The bounds are below; test_model.py sets them for each search. Attempts, deaths and timeouts have none.
 * To see a counterexample, with the same -D options on both runs of spin:
 *   spin -DWITHOUT=DRAIN -run -E -m100000 flip.pml && spin -DWITHOUT=DRAIN -t -p flip.pml
 */

#ifndef MOVERS
#define MOVERS 2 /* at once: 1 or 2 */
#endif
#ifndef CLOSERS
#define CLOSERS 1 /* at once: 0 to 2 */
#endif
#ifndef FLIPS
#define FLIPS 2 /* at most 7; the second is the way back */
#endif
#ifndef COPIES
#define COPIES 1 /* links ever opened, at most 7 */
#endif
#ifndef FAILOVERS
#define FAILOVERS 1 /* of both shards together */
#endif

/* ---- The servers ---- */

#define RETIRED  0 /* with no link and no rows, also a shard that has never had the bucket */
#define INCOMING 1
#define READY    2
#define ACTIVE   3

#define COPYING   1
#define STREAMING 2
#define CLOSING   3

/* All that a commit can change, and so all that a failover can take back. */
typedef Database {
    unsigned state : 2;
    unsigned epoch : 3;
    unsigned token : 3;
    unsigned link : 3;
    unsigned link_state : 2;
    bit failed_over;      /* since this end of the link was made */
    bit has_publication;
    bit published;        /* the bucket is in that publication */
    bit unfenced;
    bit has_rows;
    unsigned written : 2; /* how many times the watched write is in those rows */
}

Database primary[2];
Database standby[2]; /* blank unless behind: it then holds what the primary had when it fell behind */
bit behind[2];
bit in_stream[2];    /* the watched write has yet to leave this shard by its logical stream */
byte failovers, copies;
bit sent, acknowledged, dropped_unowned;

#define durable(s, field) (behind[s] -> standby[s].field : primary[s].field)

inline assign(to, from) {
    to.state = from.state; to.epoch = from.epoch; to.token = from.token;
    to.link = from.link; to.link_state = from.link_state; to.failed_over = from.failed_over;
    to.has_publication = from.has_publication; to.published = from.published; to.unfenced = from.unfenced;
    to.has_rows = from.has_rows; to.written = from.written
}

/* ---- The admin's processes: the movers, then the finisher and the closer ---- */

mtype = {
    LinkOpened, TablesCreated, Subscribed, Linked, GateTaken, Shut, Drained, Ready, ReadyConfirmed,
    Retired, TokenSeen, TokenHeld, HalfMarked, Marked, HalfUnpublished, Unpublished, OwnerSeen, OwnerConfirmed
}

typedef Actor {
    mtype at;             /* the step last finished, or 0 */
    bit source;           /* the closer's is the shard that it takes for the owner */
    unsigned epoch : 3;   /* the source's, before the flip */
    unsigned link : 3;
    unsigned token : 3;
    unsigned copy_state : 2;
    unsigned copy_epoch : 3;
    unsigned sessions : 2; /* a bit for each shard */
    unsigned gates : 2     /* likewise; on a source, the table locks too */
}

#define FINISHER MOVERS
#define CLOSER (MOVERS + 1)
#define ACTORS (CLOSER + CLOSERS)
Actor actor[ACTORS];

hidden Database blank;
hidden byte i, fresh;

#define me actor[self]
#define SOURCE me.source
#define TARGET (1 - me.source)
#define source_db primary[SOURCE]
#define target_db primary[TARGET]
#define BOTH 3
#define on(s) (1 << (s))
#define gate_free(s) (!((actor[0].gates | actor[MOVERS - 1].gates) & on(s)))

inline end_session(who, where) {
    actor[who].sessions = actor[who].sessions & ~on(where);
    actor[who].gates = actor[who].gates & ~on(where)
}

inline stop() {
    me.at = 0; me.source = 0; me.epoch = 0; me.link = 0; me.token = 0;
    me.copy_state = 0; me.copy_epoch = 0; me.sessions = 0; me.gates = 0
}

/* A random token is one that nobody remembers. */
inline invent_token() {
    fresh = 1; i = 0;
    do
    :: i == ACTORS -> break
    :: else ->
        if
        :: actor[i].token == fresh || primary[i % 2].token == fresh || standby[i % 2].token == fresh ->
            fresh++; i = 0
        :: else -> i++
        fi
    od;
    assert(fresh < 8);
    me.token = fresh
}

/* ---- The safeguards. Each control takes one out. ---- */

#ifndef WITHOUT
#define WITHOUT 0
#endif
#define DRAIN               1
#define FENCE               2
#define TABLE_LOCKS         3
#define TARGET_GATE         4
#define CONFIRM_OWNER       5
#define CONFIRM_READY       6
#define CONFIRM_RETIREMENT  7
#define SHUT_CAS            8
#define READY_CAS           9
#define DROP_CAS            10
#define TIMELINE            11
#define UNPUBLISH           12
#define ONE_CONNECTION      13
#define SESSION_AFTER_ALONE 14
#define MARK_CLOSING        15
#define SECOND_MARK         16
#define OWNERSHIP_CHECK     17
#define CONFIRM_DROP        18

#define off(safeguard) (WITHOUT == safeguard)
#define check(safeguard, holds) (off(safeguard) || (holds))

#define connected(s) check(ONE_CONNECTION, me.sessions & on(s))
#define confirmed(s) (connected(s) && !behind[s])
/* A newly promoted primary is alone too. Only using the session afterwards shows that it is the same one. */
#define is_alone(s) (!behind[s] && check(SESSION_AFTER_ALONE, connected(s)))

#define link_is(db, id, wanted) \
    (db.link == id && db.link_state == wanted && check(TIMELINE, !db.failed_over))
#define hold_link(db, wanted) link_is(db, me.link, wanted)
#define row_is(db, wanted, at_epoch) (db.state == wanted && db.epoch == (at_epoch))
#define handing_over(s) (primary[s].state == RETIRED && row_is(primary[1 - s], READY, primary[s].epoch))
#define may_drop(copy_state, copy_epoch, other_state, other_epoch) \
    (other_state == ACTIVE && other_epoch >= copy_epoch - (copy_state == READY))

inline open_link(db) { db.link = me.link; db.link_state = COPYING; db.failed_over = 0 }

inline forget_link(where) {
    primary[where].link = 0; primary[where].link_state = 0; primary[where].failed_over = 0;
    primary[where].has_publication = 0; primary[where].published = 0; in_stream[where] = 0
}

/* Adding the bucket to a publication that is gone would raise. */
#define can_activate(db) (db.link_state != STREAMING || db.has_publication)

inline activate() {
    if
    :: row_is(target_db, READY, me.epoch + 1) && target_db.token == me.token && can_activate(target_db) ->
        target_db.state = ACTIVE; target_db.unfenced = 1;
        target_db.token = 0; /* never read again */
        target_db.published = (target_db.link_state == STREAMING)
    :: else
    fi
}

/* ---- move/attempt.py, move/link.py and move/flip.py ---- */

/* Movers are alike, so the first idle one starts. */
#define may_start(s) \
    (!me.at && (self == 0 || actor[0].at) && primary[s].state == ACTIVE && primary[s].epoch < FLIPS)
#define usable_link(s) \
    (link_is(primary[s], primary[s].link, STREAMING) && link_is(primary[1 - s], primary[s].link, STREAMING))

inline begin_attempt(s) { me.source = s; me.epoch = primary[s].epoch; me.sessions = BOTH }

inline open_at_source(s) {
    d_step { may_start(s) && !primary[s].link && copies < COPIES ->
        begin_attempt(s); copies++; me.link = copies; open_link(source_db);
        source_db.has_publication = 1; source_db.published = 1; me.at = LinkOpened }
}

inline reuse_link(s) {
    d_step { may_start(s) && usable_link(s) -> begin_attempt(s); me.link = source_db.link; me.at = Linked }
}

proctype mover(byte self) {
    do
    :: open_at_source(0)
    :: open_at_source(1)
    :: reuse_link(0)
    :: reuse_link(1)

    :: d_step { me.at == LinkOpened && connected(TARGET) &&
            target_db.state == RETIRED && !target_db.link && target_db.epoch <= me.epoch ->
        open_link(target_db); target_db.state = INCOMING; target_db.epoch = me.epoch; me.at = TablesCreated }

    /* The slot, and the copy under its snapshot. */
    :: d_step { me.at == TablesCreated && connected(SOURCE) && connected(TARGET) &&
            hold_link(target_db, COPYING) ->
        target_db.has_rows = source_db.has_rows; target_db.written = source_db.written;
        in_stream[SOURCE] = in_stream[SOURCE] && source_db.link != me.link;
        target_db.has_publication = 1; target_db.link_state = STREAMING; me.at = Subscribed }

    :: d_step { me.at == Subscribed && connected(SOURCE) && hold_link(source_db, COPYING) ->
        source_db.link_state = STREAMING; me.at = Linked }

    /* _require_standbys, then _target_gate. */
    :: d_step { me.at == Linked && check(CONFIRM_OWNER, confirmed(SOURCE)) && connected(TARGET) &&
            gate_free(TARGET) ->
        me.gates = (off(TARGET_GATE) -> 0 : on(TARGET)); me.at = GateTaken }

    :: d_step { me.at == GateTaken && connected(SOURCE) && gate_free(SOURCE) &&
            check(SHUT_CAS, row_is(source_db, ACTIVE, me.epoch)) ->
        me.gates = me.gates | on(SOURCE); me.at = Shut }

    /* The marker gets through behind all else, and only while the source has its slot. */
    :: d_step { me.at == Shut && connected(TARGET) &&
            check(DRAIN, !in_stream[SOURCE] && !source_db.failed_over) ->
        me.at = Drained }

    /* make_ready */
    :: d_step { me.at == Drained && connected(TARGET) && check(READY_CAS, hold_link(target_db, STREAMING) &&
            (row_is(target_db, READY, me.epoch + 1) || row_is(target_db, INCOMING, me.epoch) ||
                row_is(target_db, RETIRED, me.epoch))) ->
        target_db.token = 0; invent_token();
        target_db.state = READY; target_db.epoch = me.epoch + 1; target_db.token = me.token; me.at = Ready }

    :: d_step { me.at == Ready && check(CONFIRM_READY, confirmed(TARGET)) -> me.at = ReadyConfirmed }

    /* retire: the commit point. It raises if the bucket cannot be taken out of the publication. */
    :: d_step { me.at == ReadyConfirmed && connected(SOURCE) && source_db.published &&
            hold_link(source_db, STREAMING) && row_is(source_db, ACTIVE, me.epoch) ->
        source_db.state = RETIRED; source_db.epoch = me.epoch + 1; source_db.token = me.token;
        source_db.unfenced = off(FENCE); source_db.published = off(UNPUBLISH);
        me.gates = me.gates & ~on(SOURCE); me.link = 0; me.token = 0; me.at = Retired }

    /* handover_token */
    :: d_step { me.at == Retired && connected(SOURCE) && row_is(source_db, RETIRED, me.epoch + 1) &&
            check(CONFIRM_RETIREMENT, confirmed(SOURCE)) ->
        me.token = source_db.token; me.at = TokenHeld }

    :: d_step { me.at == TokenHeld && connected(TARGET) -> activate(); stop() }

    /* A server times a session out, and the mover knows nothing until it next uses it. */
    :: d_step { me.gates & on(SOURCE) -> end_session(self, SOURCE) }
    :: d_step { me.gates & on(TARGET) -> end_session(self, TARGET) }

    /* It dies, a step fails, or the move is cancelled. */
    :: d_step { me.at -> stop() }
    od
}

/* ---- finish_handover, in move/cleanup.py; clients do the same, without is_alone ---- */

inline read_token(s) {
    d_step { !me.at && handing_over(s) ->
        me.source = s; me.epoch = primary[s].epoch - 1; me.token = primary[s].token;
        me.sessions = on(s); me.at = TokenSeen }
}

proctype finisher(byte self) {
    do
    :: read_token(0)
    :: read_token(1)
    :: d_step { me.at == TokenSeen && check(CONFIRM_RETIREMENT, confirmed(SOURCE) || is_alone(SOURCE)) ->
        me.sessions = 0; me.at = TokenHeld }
    :: d_step { me.at == TokenHeld && gate_free(TARGET) -> activate(); stop() }
    :: d_step { me.at -> stop() }
    od
}

/* ---- close_link, in move/cleanup.py ---- */

inline mark_closing(where) {
    if
    :: primary[where].link == me.link && !off(MARK_CLOSING) -> primary[where].link_state = CLOSING
    :: else
    fi
}

inline drop_publication(where) {
    if
    :: primary[where].link == me.link -> primary[where].has_publication = 0; primary[where].published = 0
    :: else
    fi
}

inline begin_closing(seen_on, first) {
    d_step { !me.at && (self == CLOSER || actor[CLOSER].at) && primary[seen_on].link ->
        me.link = primary[seen_on].link; me.sessions = BOTH; me.source = first;
        mark_closing(first); me.at = HalfMarked }
}

inline read_owner(s) {
    d_step { me.at == Unpublished && connected(0) && connected(1) &&
            primary[1 - s].link == me.link && primary[1 - s].state != ACTIVE &&
            check(OWNERSHIP_CHECK,
                may_drop(primary[1 - s].state, primary[1 - s].epoch, primary[s].state, primary[s].epoch)) ->
        me.source = s; me.epoch = source_db.epoch;
        me.copy_state = target_db.state; me.copy_epoch = target_db.epoch; me.at = OwnerSeen }
}

inline unlink(s) {
    d_step { me.at == Unpublished && connected(s) && primary[s].link == me.link && primary[s].state == ACTIVE ->
        forget_link(s) }
}

proctype closer(byte self) {
    do
    :: begin_closing(0, 0)
    :: begin_closing(0, 1)
    :: begin_closing(1, 0)
    :: begin_closing(1, 1)
    :: d_step { me.at == HalfMarked && connected(TARGET) -> mark_closing(TARGET); me.at = Marked }
    /* The first shard's end may not have existed the first time. */
    :: d_step { me.at == Marked && connected(SOURCE) ->
        if :: off(SECOND_MARK) :: else -> mark_closing(SOURCE) fi;
        drop_publication(SOURCE); me.at = HalfUnpublished }
    :: d_step { me.at == HalfUnpublished && connected(TARGET) ->
        drop_publication(TARGET); me.source = 0; me.at = Unpublished }

    :: read_owner(0)
    :: read_owner(1)
    :: d_step { me.at == OwnerSeen && check(CONFIRM_DROP, confirmed(SOURCE) || is_alone(SOURCE)) ->
        me.at = OwnerConfirmed }
    :: d_step { me.at == OwnerConfirmed && connected(TARGET) &&
            check(DROP_CAS, target_db.link == me.link && row_is(target_db, me.copy_state, me.copy_epoch)) ->
        dropped_unowned = dropped_unowned ||
            !may_drop(target_db.state, target_db.epoch, durable(SOURCE, state), durable(SOURCE, epoch));
        target_db.state = RETIRED; target_db.epoch = me.epoch; target_db.has_rows = 0; target_db.written = 0;
        target_db.token = 0; forget_link(TARGET);
        me.source = 0; me.epoch = 0; me.copy_state = 0; me.copy_epoch = 0; me.at = Unpublished }

    :: unlink(0)
    :: unlink(1)
    :: d_step { me.at -> stop() }
    od
}

/* ---- A shard: its clients, its incoming stream, and Patroni ---- */

inline commit_write(s) {
    primary[s].written = (primary[s].written < 2 -> primary[s].written + 1 : 2);
    in_stream[s] = primary[s].published
}

proctype shard(bit s) {
    do
    /* The client may skip the gate or bring an old snapshot, so only the locks and the fence stop it. */
    :: d_step { !sent && primary[s].unfenced && check(TABLE_LOCKS, gate_free(s)) ->
        sent = 1; commit_write(s); acknowledged = !behind[s] }

    /* The stream waits for neither side's standby. A slot does not outlive a failover. */
    :: d_step { in_stream[1 - s] && !primary[1 - s].failed_over &&
            primary[s].link == primary[1 - s].link && primary[s].link_state != COPYING ->
        in_stream[1 - s] = 0; commit_write(s) }

    :: d_step { !behind[s] && failovers < FAILOVERS ->
        failovers++; behind[s] = 1; assign(standby[s], primary[s]) }

    :: d_step { behind[s] ->
        assign(primary[s], standby[s]); assign(standby[s], blank); behind[s] = 0;
        primary[s].failed_over = (primary[s].link != 0); in_stream[s] = 0;
        for (i : 0 .. ACTORS - 1) { end_session(i, s) }; i = 0 }
    od
}

/* ---- The properties ---- */

#define serves(s) (primary[s].unfenced || primary[s].state == ACTIVE)
#define current(s) (primary[s].has_rows && primary[s].written >= acknowledged)
#define good_copy(s) (durable(s, has_rows) && durable(s, written) >= acknowledged)
/* Once faults stop, timeouts free every lock, and one run of the finisher is all that this needs. */
#define will_serve(s) \
    (primary[s].state == ACTIVE && primary[s].unfenced || \
    handing_over((1 - s)) && primary[s].token == primary[1 - s].token && can_activate(primary[s]))
/* A closer could then clear the other shard, so that the bucket can be copied there again. */
#define can_clear_other(s) \
    ((primary[1 - s].link || primary[1 - s].state == RETIRED) && \
    may_drop(primary[1 - s].state, primary[1 - s].epoch, ACTIVE, primary[s].epoch))

#define ONE_SERVER (!(serves(0) && serves(1)))
/* Also says that no read is stale. */
#define NOTHING_LOST ((!serves(0) || current(0)) && (!serves(1) || current(1)))
#define NOTHING_DOUBLED ((!serves(0) || primary[0].written < 2) && (!serves(1) || primary[1].written < 2))
#define SERVED_AGAIN (will_serve(0) || will_serve(1))
#define MOVABLE_AGAIN ((!will_serve(0) || can_clear_other(0)) && (!will_serve(1) || can_clear_other(1)))
#define GOOD_COPY_KEPT (good_copy(0) || good_copy(1))
#define DROPS_OWNED (!dropped_unowned)

/* Meant to be false: finding where shows that the search gets that far. */
#define NEVER_BACK \
    (!(row_is(primary[0], ACTIVE, 2) && acknowledged && copies == COPIES && \
    failovers == FAILOVERS && !behind[0] && !behind[1]))

#ifndef PROPERTY
#define PROPERTY \
    (ONE_SERVER && NOTHING_LOST && NOTHING_DOUBLED && SERVED_AGAIN && MOVABLE_AGAIN && \
    GOOD_COPY_KEPT && DROPS_OWNED)
#endif

init {
    bit property_holds = 1;
    atomic {
        primary[0].state = ACTIVE; primary[0].unfenced = 1; primary[0].has_rows = 1;
        run shard(0); run shard(1); run finisher(FINISHER);
        for (i : 0 .. MOVERS - 1) { run mover(i) };
        for (i : CLOSER .. ACTORS - 1) { run closer(i) }
    }
    /* May run in any state. */
    d_step { !PROPERTY -> property_holds = 0; assert(property_holds) }
}
