import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONObject;
import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.StreamJoined;
import org.apache.kafka.streams.state.BuiltInDslStoreSuppliers;

/**
 * A windowed left join of impressions with clicks, and then the aggregate. Both topics are keyed by
 * the impression's id, so the join needs no repartition. Arguments are as for PosteriorJob.
 */
public final class JoinJob {
    public static void main(String[] args) {
        JSONObject job = JSON.parseObject(args[1]);
        EventReader reader = new EventReader();
        Model model = new Model(job.getList("models", JSONObject.class).get(0), reader);
        int time = reader.want("ts");
        Consumed<Bytes, Object[]> consumed = Consumed.with(Serdes.Bytes(), reader.serde())
            .withTimestampExtractor((record, last) -> (Long) ((Object[]) record.value())[time]);

        StreamsBuilder builder = new StreamsBuilder();
        // The stores get only the model's key for an impression, and one byte for a click.
        KStream<Bytes, Bytes> shown =
            builder.stream(job.getString("topic"), consumed).mapValues(model::key);
        KStream<Bytes, byte[]> clicks =
            builder.stream(job.getString("clicks"), consumed).mapValues(event -> new byte[1]);
        Duration window = Duration.ofSeconds(job.getLong("window_seconds"));
        KStream<Bytes, byte[]> outcomes = shown
            .leftJoin(
                clicks,
                (key, click) -> KeyValue.pair(key, new byte[] {(byte) (click == null ? 1 : 0)}),
                JoinWindows.ofTimeDifferenceWithNoGrace(window).before(Duration.ZERO),
                StreamJoined.with(Serdes.Bytes(), Serdes.Bytes(), Serdes.ByteArray())
                    .withDslStoreSuppliers(args[0].equals("memory")
                        ? BuiltInDslStoreSuppliers.IN_MEMORY
                        : BuiltInDslStoreSuppliers.ROCKS_DB))
            .map((id, outcome) -> outcome);
        PosteriorJob.aggregate(outcomes, model, args[0]);

        Properties settings = PosteriorJob.settings(job);
        // A join must wait for the topic that lags, or it would close windows before their clicks.
        settings.put(StreamsConfig.MAX_TASK_IDLE_MS_CONFIG, 0);
        PosteriorJob.run(builder, settings);
    }
}
