import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONObject;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.state.KeyValueBytesStoreSupplier;
import org.apache.kafka.streams.state.Stores;

/** The job in Kafka Streams, exactly once. Arguments: "memory" or "rocksdb", and the job's JSON. */
public final class PosteriorJob {
    public static void main(String[] args) {
        JSONObject job = JSON.parseObject(args[1]);
        EventReader reader = new EventReader();
        List<Model> models = job.getList("models", JSONObject.class).stream()
            .map(model -> new Model(model, reader))
            .toList();

        StreamsBuilder builder = new StreamsBuilder();
        KStream<Bytes, Object[]> events = builder.stream(
            job.getString("topic"), Consumed.with(Serdes.Bytes(), reader.serde()));
        for (Model model : models) {
            // A keyed input needs no repartition. Otherwise only the key and one byte travel.
            KStream<Bytes, byte[]> outcomes = model.keyed
                ? events.mapValues(model::outcome)
                : events.map((key, event) -> KeyValue.pair(model.key(event), model.outcome(event)));
            aggregate(outcomes, model, args[0]);
        }
        run(builder, settings(job));
    }

    static void aggregate(KStream<Bytes, byte[]> outcomes, Model model, String kind) {
        KeyValueBytesStoreSupplier store = kind.equals("memory")
            ? Stores.inMemoryKeyValueStore(model.name)
            : Stores.persistentTimestampedKeyValueStore(model.name);
        outcomes
            .groupByKey(Grouped.with(model.name, Serdes.Bytes(), Serdes.ByteArray()))
            .aggregate(
                model::prior,
                (key, outcome, state) -> model.update(state, outcome),
                Materialized.<Bytes, byte[]>as(store)
                    .withKeySerde(Serdes.Bytes())
                    .withValueSerde(Serdes.ByteArray())
                    .withCachingEnabled())
            .toStream()
            .mapValues(model::toJson)
            .to(model.output, Produced.with(Serdes.Bytes(), Serdes.ByteArray()));
    }

    static void run(StreamsBuilder builder, Properties settings) {
        KafkaStreams streams = new KafkaStreams(builder.build(settings), settings);
        streams.setStateListener((now, before) -> {
            if (now == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        streams.start();
    }

    static Properties settings(JSONObject job) {
        Properties settings = new Properties();
        settings.put(StreamsConfig.APPLICATION_ID_CONFIG, job.getString("name"));
        settings.put(StreamsConfig.BOOTSTRAP_SERVERS_CONFIG, job.getString("address"));
        settings.put(StreamsConfig.STATE_DIR_CONFIG, job.getString("state_dir"));
        settings.put(StreamsConfig.PROCESSING_GUARANTEE_CONFIG, StreamsConfig.EXACTLY_ONCE_V2);
        settings.put(StreamsConfig.COMMIT_INTERVAL_MS_CONFIG, job.getLong("commit_ms"));
        settings.put(StreamsConfig.TOPOLOGY_OPTIMIZATION_CONFIG, StreamsConfig.OPTIMIZE);
        // Room for every key, so that each is published at most once a commit.
        settings.put(StreamsConfig.STATESTORE_CACHE_MAX_BYTES_CONFIG, 512L << 20);
        settings.put(StreamsConfig.MAX_TASK_IDLE_MS_CONFIG, StreamsConfig.MAX_TASK_IDLE_MS_DISABLED);
        settings.put("buffered.records.per.partition", 20_000);
        settings.put(StreamsConfig.consumerPrefix("max.poll.records"), 5_000);
        settings.put(StreamsConfig.consumerPrefix("receive.buffer.bytes"), -1);
        settings.put(StreamsConfig.producerPrefix("send.buffer.bytes"), -1);
        settings.put(StreamsConfig.producerPrefix("batch.size"), 256 << 10);
        settings.put(StreamsConfig.producerPrefix("buffer.memory"), 128L << 20);
        settings.put(StreamsConfig.producerPrefix("linger.ms"), 100);
        settings.put(StreamsConfig.producerPrefix("retry.backoff.ms"), 10);
        settings.put(StreamsConfig.producerPrefix("transaction.timeout.ms"), 60_000);
        return settings;
    }
}
