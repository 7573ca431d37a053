import java.io.*;
import java.time.Duration;
import java.util.*;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.FlatMapFunction;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.connector.file.src.FileSource;
import org.apache.flink.connector.file.src.reader.TextLineInputFormat;
import org.apache.flink.core.fs.Path;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.*;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.operators.*;
import org.apache.flink.streaming.api.watermark.Watermark;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.util.Collector;

/**
 * Nexmark on Flink's DataStream API, with every shortcut taken in Flink's favour: a streaming parser
 * that stops at the first token of an unwanted line and skips unwanted fields, combining before the
 * shuffle, plain heap maps instead of managed state, updates batched per watermark, and output that
 * is not escaped. Arguments: query, input folder, output folder.
 */
public class FlinkNexmark {
    static final long WINDOW = 10_000, STEP = 2_000;

    /** A person, an auction, a bid or a count. Null fields cost a byte each in a shuffle. */
    public static class Event {
        public String key, id, bidder, name, city, state, channel, url, extra;
        public long time, number;
    }

    record Parse(String query) implements FlatMapFunction<String, Event> {
        static final JsonFactory JSON = new JsonFactory();

        public void flatMap(String line, Collector<Event> out) throws IOException {
            boolean joins = query.equals("q3") || query.equals("q8"), isBid = line.charAt(2) == 'B';
            if (joins == isBid) return;
            boolean whole = query.equals("q18") || query.equals("q19"), priced = whole || query.equals("q7");
            boolean local = query.equals("q3"), byBidder = query.equals("q11");
            Event event = new Event();
            try (JsonParser json = JSON.createParser(line)) {
                for (int opening = 0; opening < 3; opening++) json.nextToken();
                for (String field; (field = json.nextFieldName()) != null; ) {
                    json.nextToken();
                    switch (field) {
                        case "date_time" -> event.time = json.getLongValue();
                        case "price", "category" -> event.number = json.getLongValue();
                        case "id" -> event.id = json.getText();
                        case "seller" -> event.key = json.getText();
                        case "auction" -> { if (!byBidder) event.key = json.getText(); }
                        case "bidder" -> { if (byBidder) event.key = json.getText(); else if (priced) event.bidder = json.getText(); }
                        case "name" -> event.name = json.getText();
                        case "city" -> { if (local) event.city = json.getText(); }
                        case "state" -> { if (local) event.state = json.getText(); }
                        case "channel" -> { if (whole) event.channel = json.getText(); }
                        case "url" -> { if (whole) event.url = json.getText(); }
                        case "extra" -> { if (priced) event.extra = json.getText(); }
                        default -> { }
                    }
                }
            }
            if (event.name != null) event.key = event.id;
            if (!local || (event.name == null ? event.number == 10 : STATES.contains(event.state))) out.collect(event);
        }
    }

    static final Set<String> STATES = Set.of("or", "id", "ca");

    abstract static class Step extends AbstractStreamOperator<Event> implements OneInputStreamOperator<Event, Event> {
        String folder;
        transient Writer file;

        abstract void take(Event event) throws IOException;
        void reach(long watermark) throws IOException { }

        public void processElement(StreamRecord<Event> record) throws IOException { take(record.getValue()); }
        public void finish() throws IOException { if (file != null) file.close(); }
        void emit(Event event) { output.collect(new StreamRecord<>(event)); }

        public void processWatermark(Watermark mark) throws Exception {
            reach(mark.getTimestamp());
            super.processWatermark(mark);
        }

        void print(String line) throws IOException {
            if (file == null) {
                int task = getRuntimeContext().getTaskInfo().getIndexOfThisSubtask();
                file = new BufferedWriter(new FileWriter(folder + "/flink-" + task + ".jsonl"), 1 << 18);
            }
            file.write(line);
        }
    }

    /** A step with state for each window, which it closes in order. */
    abstract static class PerWindow<State> extends Step {
        final TreeMap<Long, State> open = new TreeMap<>();

        abstract State blank();
        abstract void close(long end, State state) throws IOException;

        State holding(long time, long size) { return open.computeIfAbsent((time / size + 1) * size, end -> blank()); }

        void reach(long watermark) throws IOException {
            while (!open.isEmpty() && open.firstKey() - 1 <= watermark) {
                var first = open.pollFirstEntry();
                close(first.getKey(), first.getValue());
            }
        }
    }

    static class LocalItems extends Step {
        final Map<String, Event> people = new HashMap<>();
        final Map<String, List<String>> waiting = new HashMap<>();

        void take(Event event) throws IOException {
            if (event.name != null) {
                people.put(event.key, event);
                for (String auction : Objects.requireNonNullElse(waiting.remove(event.key), List.<String>of())) pair(event, auction);
                return;
            }
            Event person = people.get(event.key);
            if (person != null) pair(person, event.id);
            else waiting.computeIfAbsent(event.key, key -> new ArrayList<>(2)).add(event.id);
        }

        void pair(Event person, String auction) throws IOException {
            print("[\"" + person.name + "\",\"" + person.city + "\",\"" + person.state + "\",\"" + auction + "\"]\n");
        }
    }

    static Event count(String key, long end, long number) {
        Event count = new Event();
        count.key = key;
        count.time = end - 1;
        count.number = number;
        return count;
    }

    static class PaneCounts extends PerWindow<Map<String, long[]>> {
        Map<String, long[]> blank() { return new HashMap<>(); }
        void take(Event bid) { holding(bid.time, STEP).computeIfAbsent(bid.key, key -> new long[1])[0]++; }
        void close(long end, Map<String, long[]> counts) { counts.forEach((key, n) -> emit(count(key, end, n[0]))); }
    }

    static class RollingCounts extends PaneCounts {
        final Map<Long, Map<String, long[]>> closed = new HashMap<>();
        final Map<String, long[]> totals = new HashMap<>();

        void take(Event count) { holding(count.time, STEP).computeIfAbsent(count.key, key -> new long[1])[0] += count.number; }

        void close(long end, Map<String, long[]> counts) {
            closed.put(end, counts);
            counts.forEach((key, n) -> totals.computeIfAbsent(key, k -> new long[1])[0] += n[0]);
            Map<String, long[]> expired = closed.remove(end - WINDOW);
            if (expired != null) expired.forEach((key, n) -> { if ((totals.get(key)[0] -= n[0]) == 0) totals.remove(key); });
            long most = totals.values().stream().mapToLong(n -> n[0]).max().orElse(0);
            totals.forEach((key, n) -> { if (n[0] == most) emit(count(key, end, most)); });
            if (!totals.isEmpty()) holding(end, STEP);
        }
    }

    /** Keeps all events with the highest number in each window. It prints them if it has a folder. */
    static class Highest extends PerWindow<List<Event>> {
        final long size;

        Highest(long size) { this.size = size; }
        List<Event> blank() { return new ArrayList<>(); }

        void take(Event event) {
            List<Event> best = holding(event.time, size);
            if (!best.isEmpty() && event.number > best.get(0).number) best.clear();
            if (best.isEmpty() || event.number == best.get(0).number) best.add(event);
        }

        void close(long end, List<Event> best) throws IOException {
            for (Event e : best) {
                if (folder == null) emit(e);
                else if (e.bidder == null) print("[" + end + ",\"" + e.key + "\"," + e.number + "]\n");
                else print("[\"" + e.key + "\",\"" + e.bidder + "\"," + e.number + "," + e.time + ",\"" + e.extra + "\"]\n");
            }
        }
    }

    record Joined(List<Event> people, Set<String> sellers) { }

    static class NewSellers extends PerWindow<Joined> {
        Joined blank() { return new Joined(new ArrayList<>(), new HashSet<>()); }

        void take(Event event) {
            Joined window = holding(event.time, WINDOW);
            if (event.name != null) window.people.add(event); else window.sellers.add(event.key);
        }

        void close(long end, Joined window) throws IOException {
            for (Event person : window.people)
                if (window.sellers.contains(person.key)) print("[\"" + person.key + "\",\"" + person.name + "\"," + (end - WINDOW) + "]\n");
        }
    }

    static class Sessions extends Step {
        /** Each session is its first time, its last and its count. */
        final Map<String, List<long[]>> open = new HashMap<>();

        void take(Event bid) {
            List<long[]> sessions = open.computeIfAbsent(bid.key, key -> new ArrayList<>(1));
            long[] joined = null;
            for (int i = sessions.size() - 1; i >= 0; i--) {
                long[] session = sessions.get(i);
                if (bid.time <= session[0] - WINDOW || bid.time >= session[1] + WINDOW) continue;
                if (joined == null) joined = widen(session, bid.time, bid.time, 1);
                else widen(joined, session[0], session[1], sessions.remove(i)[2]);
            }
            if (joined == null) sessions.add(new long[] {bid.time, bid.time, 1});
        }

        static long[] widen(long[] session, long first, long last, long bids) {
            session[0] = Math.min(session[0], first);
            session[1] = Math.max(session[1], last);
            session[2] += bids;
            return session;
        }

        void reach(long watermark) throws IOException {
            for (var bidders = open.entrySet().iterator(); bidders.hasNext(); ) {
                var bidder = bidders.next();
                for (var sessions = bidder.getValue().iterator(); sessions.hasNext(); ) {
                    long[] session = sessions.next();
                    if (session[1] + WINDOW - 1 > watermark) continue;
                    print("[\"" + bidder.getKey() + "\"," + session[2] + "," + session[0] + "," + (session[1] + WINDOW) + "]\n");
                    sessions.remove();
                }
                if (bidder.getValue().isEmpty()) bidders.remove();
            }
        }
    }

    static final Comparator<Event> BY_FIELDS = Comparator.<Event, String>comparing(e -> e.bidder).thenComparingLong(e -> e.number)
        .thenComparing(e -> e.channel).thenComparing(e -> e.url).thenComparing(e -> e.extra).thenComparingLong(e -> e.time);

    static String json(Event bid) {
        return "{\"auction\":\"" + bid.key + "\",\"bidder\":\"" + bid.bidder + "\",\"price\":" + bid.number + ",\"channel\":\""
            + bid.channel + "\",\"url\":\"" + bid.url + "\",\"extra\":\"" + bid.extra + "\",\"date_time\":" + bid.time + "}";
    }

    static class LastBids extends Step {
        record Key(String bidder, String auction) { }
        static class Last { Event bid; boolean changed; }

        final Map<Key, Last> last = new HashMap<>();
        final List<Last> changed = new ArrayList<>();

        void take(Event bid) {
            Last held = last.computeIfAbsent(new Key(bid.bidder, bid.key), key -> new Last());
            if (held.bid != null && (bid.time < held.bid.time || bid.time == held.bid.time && BY_FIELDS.compare(bid, held.bid) >= 0)) return;
            held.bid = bid;
            if (!held.changed) changed.add(held);
            held.changed = true;
        }

        void reach(long watermark) throws IOException {
            for (Last held : changed) {
                print("{\"key\":[\"" + held.bid.bidder + "\",\"" + held.bid.key + "\"],\"value\":" + json(held.bid) + "}\n");
                held.changed = false;
            }
            changed.clear();
        }
    }

    static class TopBids extends Step {
        static class Top { final List<Event> best = new ArrayList<>(); List<Event> printed; }

        final Map<String, Top> tops = new HashMap<>();
        final List<Top> changed = new ArrayList<>();

        void take(Event bid) {
            Top top = tops.computeIfAbsent(bid.key, key -> new Top());
            int place = top.best.size();
            while (place > 0 && beats(bid, top.best.get(place - 1))) place--;
            if (place == 10) return;
            if (top.printed == null) {
                top.printed = List.copyOf(top.best);
                changed.add(top);
            }
            top.best.add(place, bid);
            if (top.best.size() > 10) top.best.remove(10);
        }

        static boolean beats(Event a, Event b) { return a.number > b.number || a.number == b.number && BY_FIELDS.compare(a, b) < 0; }

        void reach(long watermark) throws IOException {
            for (Top top : changed) {
                for (Event bid : top.printed) if (!top.best.contains(bid)) print("{\"diff\":-1,\"value\":" + json(bid) + "}\n");
                for (Event bid : top.best) if (!top.printed.contains(bid)) print("{\"diff\":1,\"value\":" + json(bid) + "}\n");
                top.printed = null;
            }
            changed.clear();
        }
    }

    static DataStream<Event> byKey(DataStream<Event> events) {
        return events.partitionCustom((String key, int owners) -> Math.floorMod(key.hashCode(), owners), event -> event.key);
    }

    static SingleOutputStreamOperator<Event> through(DataStream<Event> events, Step step, String folder) {
        step.folder = folder;
        return events.transform(step.getClass().getSimpleName(), TypeInformation.of(Event.class), step);
    }

    public static void main(String[] args) throws Exception {
        var env = StreamExecutionEnvironment.createLocalEnvironment(2, FlinkTuned.loopbackOnly());
        env.getConfig().enableObjectReuse();
        var files = FileSource.forRecordStreamFormat(new TextLineInputFormat(), new Path(args[1])).build();
        DataStream<Event> events = env.fromSource(files, WatermarkStrategy.noWatermarks(), "files")
            .flatMap(new Parse(args[0]))
            .assignTimestampsAndWatermarks(WatermarkStrategy.<Event>forBoundedOutOfOrderness(Duration.ZERO)
                .withTimestampAssigner((event, previous) -> event.time));
        String out = args[2];
        switch (args[0]) {
            case "q3" -> through(byKey(events), new LocalItems(), out);
            case "q5" -> {
                var hottest = through(byKey(through(events, new PaneCounts(), null)), new RollingCounts(), null);
                through(hottest, new Highest(STEP), out).setParallelism(1);
            }
            case "q7" -> through(through(events, new Highest(WINDOW), null), new Highest(WINDOW), out).setParallelism(1);
            case "q8" -> through(byKey(events), new NewSellers(), out);
            case "q11" -> through(byKey(events), new Sessions(), out);
            case "q18" -> through(byKey(events), new LastBids(), out);
            case "q19" -> through(byKey(events), new TopBids(), out);
            default -> throw new IllegalArgumentException("unknown query " + args[0]);
        }
        env.execute(args[0]);
    }
}
