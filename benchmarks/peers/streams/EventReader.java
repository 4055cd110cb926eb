import com.alibaba.fastjson2.JSONReader;
import com.alibaba.fastjson2.util.Fnv;
import java.util.Arrays;
import org.apache.kafka.common.serialization.Deserializer;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;

/** Reads the fields that the models use, once for all of them, and skips the others. */
final class EventReader implements Deserializer<Object[]> {
    private long[] wanted = {};

    /** Asks for a field, and gives its place in the events to come. */
    int want(String field) {
        long hash = Fnv.hashCode64(field);
        if (place(hash) < 0) {
            wanted = Arrays.copyOf(wanted, wanted.length + 1);
            wanted[wanted.length - 1] = hash;
        }
        return place(hash);
    }

    Serde<Object[]> serde() {
        return Serdes.serdeFrom(
            (topic, event) -> {
                throw new UnsupportedOperationException("whole events are never written");
            },
            this);
    }

    @Override
    public Object[] deserialize(String topic, byte[] payload) {
        Object[] event = new Object[wanted.length];
        try (JSONReader json = JSONReader.of(payload)) {
            json.nextIfObjectStart();
            while (!json.nextIfObjectEnd()) {
                int place = place(json.readFieldNameHashCode());
                if (place < 0) {
                    json.skipValue();
                } else if (json.isString()) {
                    event[place] = json.readString();
                } else {
                    event[place] = json.isNumber() ? (Object) json.readInt64Value() : json.readBool();
                }
            }
        }
        return event;
    }

    private int place(long hash) {
        for (int place = 0; place < wanted.length; place++) {
            if (wanted[place] == hash) {
                return place;
            }
        }
        return -1;
    }
}
